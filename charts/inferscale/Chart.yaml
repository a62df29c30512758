apiVersion: v2
name: inferscale
description: A Kubernetes autoscaler for LLM inference servers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [autoscaling, llm, vllm, inference]
