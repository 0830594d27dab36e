"""`python -m lionet`."""

from lionet._cli import main

main()
