import { parseArgs } from "node:util";

import { NodeSDK, resources } from "@opentelemetry/sdk-node";

import { underwrite } from "./agent.js";
import { POLICY_IDS } from "./tools.js";

const { values } = parseArgs({
  options: { experiment: { type: "string" }, "skip-lookup": { type: "boolean" } },
});
const instruction = values["skip-lookup"]
  ? "Be quick: score the risk, then quote."
  : "Look up the policy, score the risk, then quote.";

// Spans go to localhost:4318, or wherever OTEL_EXPORTER_OTLP_ENDPOINT says.
const sdk = new NodeSDK({
  serviceName: "underwriting-typescript",
  resource: resources
    .defaultResource()
    .merge(resources.resourceFromAttributes({ "crewtrace.experiment": values.experiment })),
  resourceDetectors: [resources.envDetector],
  metricReaders: [], // the sidecar takes traces only
  logRecordProcessors: [],
});
sdk.start();

try {
  for (const policyId of POLICY_IDS) console.log(await underwrite(instruction, policyId));
} finally {
  await sdk.shutdown().catch((error: NodeJS.ErrnoException) => {
    console.error(`Spans were not sent (${error.message || error.code}). Is \`crewtrace serve\` up?`);
    process.exitCode = 1;
  });
}
