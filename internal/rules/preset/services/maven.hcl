# Install from Maven Central, with Gradle's plugins and its wrapper's downloads.
# Facts: https://central.sonatype.org/consume/consume-gradle and https://plugins.gradle.org/

allow "central" {
  hosts   = ["repo.maven.apache.org", "repo1.maven.org"]
  methods = ["GET", "HEAD"]
  paths   = ["/maven2/**"]
}

allow "gradle-plugins" {
  hosts            = ["plugins.gradle.org"]
  methods          = ["GET", "HEAD"]
  paths            = ["/m2/**"]
  follow_redirects = true
}

allow "gradle-wrapper" {
  hosts            = ["services.gradle.org"]
  methods          = ["GET", "HEAD"]
  paths            = ["/distributions/**"]
  follow_redirects = true
}
