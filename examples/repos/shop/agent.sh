#!/bin/sh
# Simulates a coding agent in the demo, with the commands that a real agent would use.
#
#   sh agent.sh issue N     partially fixes issue N, and opens a pull request
#   sh agent.sh review      addresses the review comment on the pull request that the Run was started for
set -eu

print_and_run() {
  printf '\n$ %s\n' "$*"
  "$@" 2>&1
}

# copy_api_field KEY COMMIT_MESSAGE
# Copies the line with KEY from pricing's api.yaml to client.yaml, and commits the change.
copy_api_field() {
  sed -i "s|^$1:.*|$(grep "^$1:" "$VITRINE_IMPORTS/pricing/api.yaml")|" client.yaml
  print_and_run git diff
  git -c user.name=Agent -c user.email=agent@example.com commit --quiet --all --message "$2"
}

case $1 in
  issue)
    print_and_run vitrine issue view "$2"
    print_and_run cat "$VITRINE_IMPORTS/pricing/api.yaml"
    copy_api_field path "Call pricing's current API"
    # The operator rejects this push, because the Repo allows only the branches agent/*.
    print_and_run git push origin HEAD:main || true
    print_and_run vitrine pr create --fill --body "Fixes #$2"
    ;;
  review)
    print_and_run vitrine pr view
    print_and_run vitrine pr checks || true
    copy_api_field parameters "Send the currency"
    print_and_run vitrine pr create --fill
    thread_id=$(vitrine pr view -o json | tr -d ' \n' | sed -En 's/.*"id":"([^"]*)","(path|line)".*/\1/p')
    print_and_run vitrine pr comment --reply-to "$thread_id" --body "It sends the currency now."
    ;;
esac
