"""One method for each kind of problem. Each proposes weights and dual variables for the verifier."""
