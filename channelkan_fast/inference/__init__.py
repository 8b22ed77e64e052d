"""`Predictor`, and the engines that it chooses among."""
