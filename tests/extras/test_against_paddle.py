from extras import extra_cases
from paddle_results import matches_paddle

test_matches_paddle = matches_paddle(extra_cases)
