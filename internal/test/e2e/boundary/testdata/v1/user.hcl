bundle "org" {
  url         = "https://policy.test/org.bundle"
  public_keys = ["RWTXJTel0BNkhoZGHV/SlI+vdEqlJz9DSX5gJ58/8zKHFMyx/eDzlUS8"]
}
credential "api" {
hosts = ["api.test"]
env = "API_KEY"
secret = env("API_KEY")

}
audit { record = ["exec", "file"] }
