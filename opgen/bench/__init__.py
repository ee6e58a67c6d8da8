"""Times ops beside their peers. Workers import this package, so it loads no compiler stage."""
