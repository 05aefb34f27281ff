"""The scikit-learn-style models: they check input, choose a loss and hold the results."""
