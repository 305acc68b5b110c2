credential "crm" {
  hosts = ["crm.test"]
  oauth {
    grant             = "authorization_code"
    authorization_url = "https://auth.test/authorize"
    token_url         = "https://auth.test/token"
    client_id         = "app"
  }
}

credential "dash" {
  hosts = ["dash.test"]
  cookies {}
}

credential "api" {
  hosts  = ["api.test"]
  secret = store("api")
}

credential "agent" {
  hosts = ["agent.test"]
  capture {
    token_url = "https://agent.test/token"
  }
}
