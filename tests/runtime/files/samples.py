"""Small sound files of every kind, for the fuzzers to damage."""

import gzip

import numpy as np
import scipy.sparse

TEXTS = {
    "general.mtx": "%%MatrixMarket matrix coordinate real general\n% note\n3 4 3\n1 1 1.5\n3 4 -2e3\n2 2 inf\n",
    "hermitian.mtx": "%%MatrixMarket matrix coordinate complex hermitian\n3 3 3\n1 1 1 0\n3 1 2 -1\n2 3 4 5\n",
    "skew.mtx": "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
    "pattern.mtx": "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n",
    "vector.mtx": "%%MatrixMarket vector coordinate integer general\n5 2\n1 7\n4 8\n",
    "plain.tns": "# note\n1 2 3 4.5\n2 1 1 6\n",
    "extended.tns": "2 2\n3 4\n1 2 4\n3 4 6\n",
    "weights.smtx": "3, 4, 3\n0 2 2 3 \n0 3 1 \n",
}


def sample_files(folder):
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    (folder / "packed.mtx.gz").write_bytes(gzip.compress(TEXTS["general.mtx"].encode(), mtime=0))
    dense = np.array([[1.0, 0, 2, 0], [0, 0, 3, 4]])
    np.save(folder / "dense.npy", dense)
    for format in ("csr", "bsr", "coo", "dia"):
        matrix = scipy.sparse.coo_array(dense).asformat(format)
        scipy.sparse.save_npz(folder / f"{format}.npz", matrix, compressed=format == "coo")
    return sorted(path for path in folder.iterdir() if path.is_file())
