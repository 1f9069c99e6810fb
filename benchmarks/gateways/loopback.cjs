// Loaded before a Node peer. Neither has an option for its address, and both would listen on all.
const net = require("node:net");

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ready) {
  return listen.call(this, port, "127.0.0.1", ready);
};

// It exits rather than throws, because mcp-hub repeats a failed fetch with curl.
const fetch = globalThis.fetch;
globalThis.fetch = (target, options) => {
  if (new URL(target.url ?? target).hostname !== "127.0.0.1") {
    console.error(`Refused to fetch ${target}`);
    process.exit(1);
  }
  return fetch(target, options);
};
