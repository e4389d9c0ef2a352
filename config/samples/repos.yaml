# Two Repos, and a RepoImport that gives the Runs of app read access to lib. Create the Secrets first:
#
#   kubectl create secret generic app-git --from-literal=username=git --from-file=password=app-token.txt
#   kubectl create secret generic lib-git --from-file=identity=id_ed25519 --from-file=known_hosts
apiVersion: vitrine.dev/v1alpha1
kind: Repo
metadata:
  name: app
spec:
  url: https://git.example.com/acme/app.git
  secretRef: {name: app-git}
  push:
    branches: ["agent/*"]
  # Lets Runs of app read issues and open pull requests through the operator. The kind is Gitea, GitHub or GitLab.
  forge: {kind: Gitea}
  # Pods that run as this ServiceAccount may also read the imports of app. The samples in pods/ rely on that.
  serviceAccounts: [builder]
---
apiVersion: vitrine.dev/v1alpha1
kind: Repo
metadata:
  name: lib
spec:
  url: git@git.example.com:acme/lib.git
  secretRef: {name: lib-git}
---
apiVersion: vitrine.dev/v1alpha1
kind: RepoImport
metadata:
  name: app-lib
spec:
  repoRef: {name: app}
  targetRef: {name: lib}
