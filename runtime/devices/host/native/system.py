"""What the native runtime uses of the C library, and of Python's stable interface."""

from sparsec.runtime.devices.host.native.language import External

malloc, calloc, free = External("malloc"), External("calloc"), External("free")
memcpy, memset = External("memcpy"), External("memset")
mmap, munmap, madvise = External("mmap"), External("munmap"), External("madvise")
clock_gettime, sched_yield = External("clock_gettime"), External("sched_yield")

pthread_create = External("pthread_create")
pthread_attr_init, pthread_attr_setstacksize = External("pthread_attr_init"), External("pthread_attr_setstacksize")
pthread_mutex_init, pthread_cond_init = External("pthread_mutex_init"), External("pthread_cond_init")
pthread_mutex_lock, pthread_mutex_unlock = External("pthread_mutex_lock"), External("pthread_mutex_unlock")
pthread_cond_wait, pthread_cond_broadcast = External("pthread_cond_wait"), External("pthread_cond_broadcast")

release_gil, take_gil = External("PyEval_SaveThread"), External("PyEval_RestoreThread")
add_reference, drop_reference = External("Py_IncRef"), External("Py_DecRef")
tuple_size, tuple_item = External("PyTuple_Size"), External("PyTuple_GetItem")
new_list, set_list_item = External("PyList_New"), External("PyList_SetItem")
get_buffer, release_buffer = External("PyObject_GetBuffer"), External("PyBuffer_Release")
new_capsule, capsule_pointer = External("PyCapsule_New"), External("PyCapsule_GetPointer")
track, untrack = External("PyTraceMalloc_Track"), External("PyTraceMalloc_Untrack")
no_memory, error_occurred = External("PyErr_NoMemory"), External("PyErr_Occurred")
