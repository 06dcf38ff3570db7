# Each instruction set is enabled for its own file alone, and chosen at run time.
