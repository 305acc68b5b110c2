# What `postern run` lets a command reach. What no rule allows is blocked.
# After an edit, run `postern check`, then `postern trust`.
version = 1

# `postern presets` lists them all, and `postern presets NAME` shows one.
use = []

# The secrets in .env, .npmrc, id_rsa and the like are hidden with no setting.
# filesystem {
#   hide   = ["/private/"]   # these read as empty inside
#   reveal = [".env.test"]   # these stay as they are
# }

audit {
  # Besides traffic, `postern log` shows each file that changes.
  # Add "exec" for each program that is started.
  record = ["file"]
}

# allow "docs" {
#   hosts = ["docs.example.com", "*.cdn.example.com"]
# }

# Inside, API_KEY holds a placeholder. postern adds the real key on the way out.
# credential "api" {
#   hosts  = ["api.example.com"]
#   env    = "API_KEY"
#   secret = env("API_KEY")   # or file(".env", "API_KEY"), which puts the placeholder there too
# }
