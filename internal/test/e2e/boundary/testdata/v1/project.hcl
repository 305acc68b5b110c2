# What `postern run` lets a command reach. What no rule allows is blocked.
# After an edit, run `postern check`, then `postern trust`.
version = 1

# `postern presets` lists them all, and `postern presets NAME` shows one.
use = [
  "pypi",        # pyproject.toml
]

filesystem {
  # These read as empty inside. Files that git tracks are left in view.
  # With a / in front they match only at the top, and a large project starts faster.
  hide = [
    ".env",
    ".env.*",
    "!.env.example",
    "!.env.sample",
    "!.env.template",
    "!**/node_modules/**",
    "!/{.git,.venv,target}/**",
  ]
}

audit {
  # Besides traffic, `postern log` shows each program that is started and each file that changes.
  # To keep programs' arguments out of the log, add: arguments = false
  record = ["exec", "file"]
}

# allow "docs" {
#   hosts = ["docs.example.com", "*.cdn.example.com"]
# }

# Inside, API_KEY holds a placeholder. postern adds the real key on the way out.
# credential "api" {
#   hosts  = ["api.example.com"]
#   env    = "API_KEY"
#   secret = env("API_KEY")
# }
