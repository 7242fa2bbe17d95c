"""How answers come to be known as right or wrong: feedback, checks and corrections."""
