// Asks for quota once: `npm install`, then `node acquire.js DOMAIN [TXN_ID]`.
// Exits 0 if granted, 1 if denied, 2 on an error.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const proto = new URL("../../protos/sluicegate/v1/throttle.proto", import.meta.url);
// Counts never pass 10^15, so a Number holds them exactly.
const options = { longs: Number, enums: String, defaults: true };
const definition = protoLoader.loadSync(fileURLToPath(proto), options);
const { Throttle } = grpc.loadPackageDefinition(definition).sluicegate.v1;

const target = process.env.SLUICEGATE_TARGET ?? "127.0.0.1:50051";
const throttle = new Throttle(target, grpc.credentials.createInsecure());
const [domain, txnId] = process.argv.slice(2);

throttle.acquire({ domain, txnId }, { deadline: Date.now() + 5000 }, (error, decision) => {
  throttle.close();
  if (error) {
    console.error(error.message);
    process.exitCode = 2;
  } else if (decision.allowed) {
    console.log(`granted: ${decision.remaining} of ${decision.limit} left`);
  } else {
    const wait = decision.retryAfterMs;
    console.log(wait === undefined ? "denied: it can never fit" : `denied: retry in ${wait} ms`);
    process.exitCode = 1;
  }
});
