"""What runs inside the script's process, and records its steps without changing their routes."""
