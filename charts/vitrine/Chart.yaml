apiVersion: v2
name: vitrine
description: Gives a job fresh, read-only snapshots of the git repositories it was granted
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
keywords: [git, operator, agents]
