# This policy says what a command under `postern run` may reach. Anything that no rule allows is blocked.
# After you edit it, run `postern check` to find mistakes, then `postern trust` to approve it.
version = 1

# A preset is a ready-made set of rules for an agent, a package registry or a git host.
# `postern presets` lists them all, and `postern presets NAME` prints one.
use = []

# The secrets in files such as .env, .npmrc and id_rsa are hidden from the command by default.
# filesystem {
#   hide   = ["/private/"]   # hide these too: they look empty in the sandbox
#   reveal = [".env.test"]   # let the command read these
# }

audit {
  # `postern log` always shows network traffic. "file" adds each file that changes,
  # and "exec" would add each program that is started.
  record = ["file"]
}

# allow "docs" {
#   hosts = ["docs.example.com", "*.cdn.example.com"]
# }

# Inside the sandbox, API_KEY holds a placeholder. postern sends the real key, to these hosts only.
# credential "api" {
#   hosts  = ["api.example.com"]
#   env    = "API_KEY"
#   secret = env("API_KEY")   # or file(".env", "API_KEY"), which also puts the placeholder in .env
# }
