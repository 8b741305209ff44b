"""Optimizer options that have PyTorch's names in Python, and their names in Rust."""

NATIVE_NAMES = {
    "lr": "learning_rate",
    "lr_decay": "learning_rate_decay",
    "eps": "epsilon",
    "initial_accumulator_value": "initial_accumulator",
}
