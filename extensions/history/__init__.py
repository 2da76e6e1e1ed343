"""Plants with a delay or a hidden state: the model (8), with the recent past as its state."""
