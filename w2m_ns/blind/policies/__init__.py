"""What scales each anchor's update: the A2C policy, the uniform control and the baselines."""
