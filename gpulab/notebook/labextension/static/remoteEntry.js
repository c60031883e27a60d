// Has JupyterLab edit %%cuda cells and .cu files as C++, and %%terminal cells as a shell's.
// It is written by hand in the form that JupyterLab loads, so it needs no build and no Node.
(() => {
  const CUDA = 'text/x-cuda';
  const BY_FIRST_LINE = [
    // Ctrl+/ on a whole cell puts // before the magic too, and can take it away only while the cell is still C++.
    [/^[\s/]*%%(cuda\b|writefile\s.*\.(cu|cuh|cpp|c|h)\b)/, CUDA],
    [/^\s*(%%gpu.*\s+)?%%terminal\b/, 'text/x-sh'],
  ];

  // A notebook gives all its cells the kernel's language whenever it hears from the kernel, so that is watched too.
  function follow(cell, notebook) {
    const choose = () => {
      const source = cell.sharedModel.getSource();
      cell.mimeType = BY_FIRST_LINE.find(([start]) => start.test(source))?.[1] ?? notebook.codeMimetype;
    };
    cell.contentChanged.connect(choose);
    cell.mimeTypeChanged.connect(choose);
    choose();
  }

  // By braces alone. The parser for C++ loses its way at %%cuda and __global__, and would indent by guesswork.
  function indentation(context, position) {
    const line = context.lineAt(position, 1);
    const above = context.state.doc.sliceString(0, line.from).replace(/\/\/.*|\/\*[^]*?\*\/|"(\\.|[^"\\\n])*"/g, '');
    const depth = above.split('{').length - above.split('}').length - /^\s*}/.test(line.text);
    return Math.max(depth, 0) * context.unit;
  }

  function activate({ LanguageSupport, indentService }, app, languages, notebooks) {
    const extensions = ['cu', 'cuh'];
    const asCpp = async () => {
      const { language } = (await languages.getLanguage('text/x-c++src')).support;
      return new LanguageSupport(language, [indentService.of(indentation)]);
    };
    languages.addLanguage({ name: 'CUDA', mime: CUDA, extensions, load: asCpp });
    app.docRegistry.addFileType({ name: 'cuda', extensions: extensions.map(e => `.${e}`), mimeTypes: [CUDA] });
    const followed = new WeakSet();
    notebooks.widgetAdded.connect((_, panel) => {
      const followNewCells = () => {
        for (const cell of panel.model.cells) {
          if (cell.type === 'code' && !followed.has(cell)) {
            followed.add(cell);
            follow(cell, panel.content);
          }
        }
      };
      panel.model.cells.changed.connect(followNewCells);
      followNewCells();
    });
  }

  let shared; // JupyterLab's own packages, by name and then by version
  const load = async name => (await Object.values(shared[name])[0].get())();

  (window._JUPYTERLAB ??= {}).gpulab = {
    init(scope) {
      shared = scope;
    },
    async get() {
      const names = ['@jupyterlab/codemirror', '@jupyterlab/notebook', '@codemirror/language'];
      const [editor, notebook, language] = await Promise.all(names.map(load));
      const plugin = {
        id: 'gpulab:languages',
        autoStart: true,
        requires: [editor.IEditorLanguageRegistry, notebook.INotebookTracker],
        activate: (...given) => activate(language, ...given),
      };
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
