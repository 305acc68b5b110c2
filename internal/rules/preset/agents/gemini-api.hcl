# Google's Gemini models, with GEMINI_API_KEY.
# Facts: https://ai.google.dev/api

# Uploads, caches and tuning are left out.
allow "models" {
  hosts   = ["generativelanguage.googleapis.com:443"]
  methods = ["GET", "POST"]
  paths   = ["/v1*/models", "/v1*/models/*"]
}

credential "key" {
  hosts    = ["generativelanguage.googleapis.com:443"]
  methods  = ["GET", "POST"]
  paths    = ["/v1*/models", "/v1*/models/*"]
  env      = "GEMINI_API_KEY"
  secret   = env("GEMINI_API_KEY")
  header   = "X-Goog-Api-Key"
  foreign  = "replace" # an agent may have saved the placeholder of another run
  optional = true

  foreign_query = ["key"]
  placeholder   = "AIza{alnum:35}"
}
