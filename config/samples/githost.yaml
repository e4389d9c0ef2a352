# Shares a bot account's token with the namespaces team-a and ci-*, whose Repos then need no secretRef.
# Create the Secret first:
#
#   kubectl -n vitrine-system create secret generic bot --from-literal=username=bot --from-file=password=token.txt
apiVersion: vitrine.dev/v1alpha1
kind: GitHost
metadata:
  name: acme
  namespace: vitrine-system
spec:
  url: https://git.example.com
  secretRef: {name: bot}
  forge: {kind: Gitea}
  access:
    - namespaces: [team-a]
      read: ["acme/*"]
      push: {repositories: [acme/shop], branches: ["agent/*"]}
    - namespaces: ["ci-*"]
      read: [acme/lib]
