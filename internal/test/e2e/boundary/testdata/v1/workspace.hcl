# Your own rules for /tmp/e2e1232579413/home/code/app
version = 1

allow "docs.test" {
  hosts = ["docs.test"]
}

allow "GET status.test /api/**" {
  hosts   = ["status.test"]
  methods = ["GET"]
  paths   = ["/api/**"]
}

deny "paste.site.test" {
  hosts = ["paste.site.test"]
}
