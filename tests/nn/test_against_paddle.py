from nn import layer_cases
from paddle_results import matches_paddle

test_matches_paddle = matches_paddle(layer_cases)
