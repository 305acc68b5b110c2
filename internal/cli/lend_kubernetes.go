package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/rules/lend"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
)

func lendKubernetesCommand() *cobra.Command {
	var r lend.KubernetesRequest
	cmd := &cobra.Command{
		Use:     "kubernetes",
		Aliases: []string{"k8s", "kubectl"},
		Short:   "Let the sandbox read a Kubernetes cluster with a context of your kubeconfig",
		Long: `Let the sandbox get, list and watch resources, and read logs, but not secrets.

The context's token, certificate or exec plugin stays outside. Inside, ~/.kube/config has a placeholder.`,
		Example: `  postern lend kubernetes
  postern lend kubernetes --context staging --namespace shop`,
		Args: takes(0, 0),
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, _ []string) (err error) {
			if err := outsideOnly(cmd.Parent(), nil); err != nil {
				return err
			}
			var q lend.ForgeRequest
			isRemoval, _ := cmd.Flags().GetBool("remove")
			if !isRemoval || r.Context == "" {
				if err := describeHost(p, &q); err != nil {
					return err
				}
			}
			if r.Context == "" && isRemoval {
				r.Context, err = onlyContext(lend.LentContexts(q.Policy))
			} else if r.Context == "" {
				r.Context, err = lend.CurrentContext(&q)
			}
			if err != nil {
				return err
			}
			return lendGrant(cmd, p, []string{"kubernetes", "--context", r.Context}, func() (lend.Grant, error) {
				return lend.Kubernetes(cmd.Context(), &q, r)
			})
		}),
	}
	cmd.Flags().StringVar(&r.Context, "context", "", "lend the context `NAME` (default: the current one)")
	cmd.Flags().StringSliceVarP(&r.Namespaces, "namespace", "n", nil, "allow the namespace `NAME`; repeatable (default: the context's)")
	cmd.Flags().BoolVarP(&r.AllNamespaces, "all-namespaces", "A", false, "allow every namespace, and what is in none, such as nodes")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	return cmd
}

func onlyContext(lent []string) (string, error) {
	switch len(lent) {
	case 0:
		return "", errors.New("no context is lent to this workspace")
	case 1:
		return lent[0], nil
	}
	return "", fmt.Errorf("several contexts are lent; give --context with one of %s", textfile.Printable(strings.Join(lent, ", ")))
}
