# Install Rust crates from crates.io.
# Facts: https://index.crates.io/ and https://doc.rust-lang.org/cargo/reference/registry-web-api.html

allow "download" {
  hosts   = ["index.crates.io", "static.crates.io"]
  methods = ["GET", "HEAD"]
}

# For cargo search and cargo info. Publishing and yanking are a PUT and a DELETE.
allow "api" {
  hosts   = ["crates.io"]
  methods = ["GET", "HEAD"]
  paths   = ["/api/v1/crates/**"]
}
