"""2D pictures: from files to labels and scores."""
