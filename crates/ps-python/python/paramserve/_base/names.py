"""Maps optimizer options from their PyTorch names, used in Python, to their Rust names."""

NATIVE_NAMES = {
    "lr": "learning_rate",
    "lr_decay": "learning_rate_decay",
    "eps": "epsilon",
    "initial_accumulator_value": "initial_accumulator",
}
