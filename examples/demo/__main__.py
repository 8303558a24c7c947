"""Run the tour."""

from examples.demo.tour import main

if __name__ == "__main__":
    main()
