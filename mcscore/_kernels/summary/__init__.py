"""The sums behind errors, quantiles and pooling."""
