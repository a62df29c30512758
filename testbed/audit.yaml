# Who wrote what: the tests read it to see that a deposed leader writes nothing.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["system:serviceaccount:inferscale:inferscale"]
