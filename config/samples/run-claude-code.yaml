# Claude Code works on the Repo app, which imports lib. The result is a draft pull request. See docs/agents.md.
#
#   vitrine run app --template run-claude-code.yaml -e TASK="Resolve issue 7."
apiVersion: vitrine.dev/v1alpha1
kind: Run
metadata:
  name: claude-code
spec:
  repoRef: {name: app}
  expectImports: [lib]
  activeDeadlineSeconds: 3600
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          # The image must contain claude, git, bash and timeout. See examples/agent.Dockerfile.
          image: registry.example.com/agent:latest
          command: [sh, -ec]
          args:
            - |
              # If the Run has a PersistentVolumeClaim, the agent's session in this directory outlives the pod.
              export HOME="$VITRINE_RUN_DIR/home"
              mkdir -p "$HOME"
              if ls "$HOME"/.claude/projects/*/*.jsonl >/dev/null 2>&1; then set -- --continue; fi

              # Parking a Run sends SIGTERM, which sh ignores as PID 1 without a trap. Vitrine keeps unpushed work.
              trap 'kill $! && wait $! || true; cat "$HOME/summary.md" || true; exit 143' TERM
              # Claude Code cannot ask for approval here. Add your build and test commands to --allowedTools.
              timeout -k 5 "$AGENT_SECONDS" claude --print "$@" --permission-mode acceptEdits \
                --append-system-prompt-file "$VITRINE_CONTEXT" --add-dir "$VITRINE_RUN_DIR" \
                --allowedTools "Bash(git:*)" "Bash(vitrine pull-base:*)" "Bash(vitrine issue view:*)" \
                "Bash(vitrine pr create:*)" "Bash(vitrine pr view:*)" "Bash(vitrine pr checks:*)" \
                "Bash(vitrine pr log:*)" "Bash(vitrine pr comment:*)" -- "$TASK" >"$HOME/summary.md" &
              status=0
              wait $! || status=$?
              cat "$HOME/summary.md"

              case $status in
                0) outcome="The agent finished." ;;
                124) outcome="**The agent did not finish: it timed out after $AGENT_SECONDS seconds.**" ;;
                137) outcome="**The agent did not finish: it was killed, because it timed out or ran out of memory.**" ;;
                *) outcome="**The agent did not finish: it failed with exit code $status.**" ;;
              esac
              # Unless ISSUE is set, take the number from the first "issue 7" or "issue #7" in the task.
              ISSUE=${ISSUE:-$(printf %s "$TASK" | grep -Eio 'issue #?[0-9]+' | head -n 1 | tr -cd 0-9)}
              printf '%s\n\n' "$outcome${ISSUE:+ Issue: #$ISSUE}" | cat - "$HOME/summary.md" >"$HOME/report.md"

              # Open a pull request with all changes, including uncommitted ones, even if the agent failed or timed out.
              vitrine pr create --fill --all --report-file "$HOME/report.md"
              exit "$status"
          env:
            - name: TASK
              value: Update our calls to match lib's current API.
            # The agent's timeout is below activeDeadlineSeconds, to leave time for the setup and the pull request.
            - {name: AGENT_SECONDS, value: "3300"}
            - name: ANTHROPIC_API_KEY
              valueFrom: {secretKeyRef: {name: anthropic, key: api-key}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
