package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/rules/lend"
	"github.com/postern/postern/internal/workspace/project"
)

func lendAWSCommand() *cobra.Command {
	var want lend.CloudRequest
	cmd := &cobra.Command{
		Use:   "aws [SERVICE|s3://BUCKET]...",
		Short: "Let the sandbox use an AWS profile for Bedrock's models, or for other services",
		Long: `Let the AWS CLI and SDKs inside use the services and buckets that you name. The default is bedrock,
which is calling its models. The keys stay outside. This replaces what was lent of AWS before.`,
		Example: `  postern lend aws --profile dev
  postern lend aws bedrock logs s3://acme-builds --region eu-west-1`,
		RunE: lendCloud(&want, lend.AWS),
	}
	cmd.Flags().StringVar(&want.Profile, "profile", "", "the profile's `NAME` (default: the one that the AWS CLI would use)")
	cmd.Flags().StringVar(&want.Region, "region", "", "the `REGION` (default: AWS_REGION, or the profile's)")
	return cmd
}

func lendGoogleCommand() *cobra.Command {
	var want lend.CloudRequest
	cmd := &cobra.Command{
		Use:   "google [API|gs://BUCKET]...",
		Short: "Let the sandbox use your Google Cloud login for Vertex AI's models, or for other APIs",
		Long: `Let gcloud and Google's SDKs inside use the APIs and buckets that you name. The default is vertex,
which is calling its models. The login and its tokens stay outside. This replaces what was lent of Google before.`,
		Example: `  postern lend google
  postern lend google vertex bigquery gs://acme-builds --project acme-dev`,
		RunE: lendCloud(&want, lend.Google),
	}
	cmd.Flags().StringVar(&want.Project, "project", "", "the project's `ID` (default: that of your variables, or gcloud's)")
	cmd.Flags().StringVar(&want.Region, "region", "", "Vertex AI's `REGION` (default: CLOUD_ML_REGION)")
	cmd.Flags().StringVar(&want.Key, "key", "", "a service account's key `FILE` (default: your application default credentials)")
	cmd.Flags().StringArrayVar(&want.Scopes, "scope", nil, "an OAuth `SCOPE` in place of cloud-platform; repeatable")
	return cmd
}

func lendAzureCommand() *cobra.Command {
	var want lend.CloudRequest
	cmd := &cobra.Command{
		Use:   "azure [HOST]...",
		Short: "Let the sandbox use your Azure login to read a subscription, or for other services",
		Long: `Let Azure's SDKs inside use the hosts that you name. The default is management.azure.com, to read one
subscription. The login and its tokens stay outside. This replaces what was lent of Azure before.`,
		Example: `  postern lend azure
  postern lend azure acme.openai.azure.com acme.blob.core.windows.net`,
		RunE: lendCloud(&want, lend.Azure),
	}
	cmd.Flags().StringVar(&want.Subscription, "subscription", "", "the subscription's `ID` (default: AZURE_SUBSCRIPTION_ID, or az's)")
	cmd.Flags().BoolVar(&want.Write, "write", false, "also allow changes through Resource Manager and Microsoft Graph")
	return cmd
}

// lendCloud returns the action of a cloud's subcommand, whose flags fill want.
func lendCloud(want *lend.CloudRequest, grant func(context.Context, *lend.ForgeRequest, lend.CloudRequest) (lend.Grant, error)) func(*cobra.Command, []string) error {
	return withProject(func(cmd *cobra.Command, p *project.Project, args []string) error {
		return lendGrant(cmd, p, []string{cmd.Name()}, func() (lend.Grant, error) {
			var q lend.ForgeRequest
			if err := describeHost(p, &q); err != nil {
				return lend.Grant{}, err
			}
			want.Services, want.Key = append(want.Services, args...), p.ExpandPath(want.Key)
			return grant(cmd.Context(), &q, *want)
		})
	})
}
