// Command collector runs the OpenTelemetry Collector's own OTLP receiver on
// loopback, and appends what it takes to a file, one record a line.
//
//	collector PORT FILE
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func main() {
	out, err := os.OpenFile(os.Args[2], os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(err)
	sink, err := consumer.NewLogs(func(_ context.Context, logs plog.Logs) error {
		for _, resource := range logs.ResourceLogs().All() {
			for _, scope := range resource.ScopeLogs().All() {
				for _, r := range scope.LogRecords().All() {
					must(json.NewEncoder(out).Encode(map[string]any{
						"Resource": resource.Resource().Attributes().AsRaw(), "Attributes": r.Attributes().AsRaw(),
						"Time": r.Timestamp().AsTime(), "Severity": r.SeverityNumber().String(), "Name": r.EventName(), "Body": r.Body().Str(),
					}))
				}
			}
		}
		return nil
	})
	must(err)
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	must(confmap.NewFromStringMap(map[string]any{"protocols::http::endpoint": "127.0.0.1:" + os.Args[1]}).Unmarshal(config))
	receiver, err := factory.CreateLogs(context.Background(), receivertest.NewNopSettings(factory.Type()), config, sink)
	must(err)
	must(receiver.Start(context.Background(), componenttest.NewNopHost()))
	fmt.Println("ready")
	select {}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
