// Starts the page.

import { setUpChat } from "./chat.js";
import { find } from "./dom.js";
import { setUpMetrics } from "./metrics.js";
import { setUpScrolling } from "./scroll.js";
import { setUpSettings } from "./settings.js";
import { forgetOldFiles } from "./storage.js";

find("#base-url", HTMLElement).textContent = new URL("v1", location.href).href;
setUpSettings();
setUpScrolling();
setUpChat();
setUpMetrics();
forgetOldFiles();
