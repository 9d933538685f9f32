- id: portreeve-check
  name: portreeve check
  description: Judges Iamroles, Kyverno exceptions and workloads as the cluster would.
  language: rust
  entry: portreeve check
  # Whole folders, not the changed files: a verdict depends on the guardrails beside them.
  args: [.]
  pass_filenames: false
  files: (?i)\.(ya?ml|json|tpl|portreeveignore)$|(^|/)(kustomization$|templates/)
