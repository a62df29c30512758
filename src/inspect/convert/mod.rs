//! Other autoscalers' resources, as PodAutoscalers.
