// Package kubeapi keeps a caller in step with resources of a Kubernetes API server. It
// runs client-go's reflector, the core of an informer, but caches nothing: objects
// are handed over as JSON, for the caller to keep what it needs.
package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Client only ever sends GET.
type Client struct {
	http *http.Client
	base *url.URL
}

// NewClient finds the cluster as kubectl does: by a file and a context, either of which
// may be "", or else from inside a pod. It does not reach the server yet.
func NewClient(kubeconfig, contextName string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: contextName}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured: name a kubeconfig, set KUBECONFIG, or run in a pod")
	} else if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config.UserAgent = "gputally"
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	client, err := rest.HTTPClientFor(config)
	return &Client{client, base}, err
}

func (c *Client) get(ctx context.Context, path string, query url.Values, accept string) (io.ReadCloser, error) {
	address := c.base.JoinPath(path)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	response, err := c.http.Do(request)
	if failed := new(url.Error); errors.As(err, &failed) {
		return nil, failed.Err // the address differs at each try, and says nothing new
	} else if err != nil {
		return nil, err
	} else if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&status) != nil || status.Message == "" {
		status.Message = "the API server answered " + response.Status
	}
	status.Code = int32(response.StatusCode)
	return nil, &apierrors.StatusError{ErrStatus: status}
}

// Probe makes a read that needs the cluster's database. An open watch alone does not
// show that the server still works.
func (c *Client) Probe(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	body, err := c.get(ctx, "api/v1/nodes", url.Values{"limit": {"1"}}, acceptMetadata("List"))
	if err == nil {
		defer body.Close()
		_, err = io.Copy(io.Discard, body)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the API server did not answer in %s", patience)
	}
	return err
}

// lacks reports whether a group of resources is not installed, which anyone may ask.
func (c *Client) lacks(ctx context.Context, group string) bool {
	ctx, cancel := context.WithTimeout(ctx, pageTime)
	defer cancel()
	body, err := c.get(ctx, "apis/"+group, nil, acceptJSON)
	if err == nil {
		_ = body.Close() // it was only read from
	}
	return statusCode(err) == http.StatusNotFound
}

const acceptJSON = "application/json"

func acceptMetadata(suffix string) string {
	return acceptJSON + ";as=PartialObjectMetadata" + suffix + ";g=meta.k8s.io;v=v1," + acceptJSON
}
