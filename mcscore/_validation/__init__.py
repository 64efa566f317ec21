"""Checks what users pass in: values, shapes and tensors."""
