"""The intermediate representations, and the manifest that the compiler hands to the runtime."""
