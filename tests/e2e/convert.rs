//! `inferscale convert`, against the API server and its own autoscaler.
