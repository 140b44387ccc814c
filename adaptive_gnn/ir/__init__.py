"""What is computed: expressions, reducers, the operator, its gradients and its rewrites."""
