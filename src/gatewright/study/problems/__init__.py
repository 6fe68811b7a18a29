"""What the cells of a study are asked to learn, one kind of data a file."""
