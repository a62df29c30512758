//! Black-box scenarios: the real binary, with the chart's rights, against a real control plane.

mod access;
mod aibrix;
mod budget;
mod chart;
mod commands;
mod containers;
mod controls;
mod convert;
mod failover;
mod helm;
mod hostile;
mod llama;
mod misbehaving;
mod monitoring;
mod outages;
mod portable;
mod prefill;
mod profiling;
mod scene;
mod sharing;
mod sources;
mod specs;
mod stored;
mod targets;
mod vllm;
mod zero;
