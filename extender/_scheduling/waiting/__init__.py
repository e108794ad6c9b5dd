"""What is done for the pods that the rules refuse."""
