"""What Lionet needs from the process and the operating system."""
