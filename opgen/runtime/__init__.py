"""What generated code needs at run time. Importing it loads no compiler stage."""
