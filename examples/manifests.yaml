# Three Repos: shop imports pricing, but not payroll.
# examples/prepare creates their git repositories in remotes/, next to a copy of this file.
apiVersion: vitrine.dev/v1alpha1
kind: Repo
metadata: {name: shop}
spec: {url: ./remotes/shop.git}
---
apiVersion: vitrine.dev/v1alpha1
kind: Repo
metadata: {name: pricing}
spec: {url: ./remotes/pricing.git}
---
apiVersion: vitrine.dev/v1alpha1
kind: Repo
metadata: {name: payroll}
spec: {url: ./remotes/payroll.git}
---
apiVersion: vitrine.dev/v1alpha1
kind: RepoImport
metadata: {name: shop-pricing}
spec:
  repoRef: {name: shop}
  targetRef: {name: pricing}
